"""How the fields of a spec enter its key."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from pidlr.config.key_settings import OmitFromKeyIf, dump_key_settings, load_key_settings
from pidlr.config.settings import Settings
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, NotInKey, StageSpec


class Section(Settings):
    rank: int = 8
    # The default differs from the behaviour before the setting existed.
    repeats: Annotated[str, OmitFromKeyIf("first")] = "auto"


class LargerSection(Section):
    unrelated: int = 1


class Hyperparameters(Settings):
    section: Section = Section()


class ExampleSpec(StageSpec):
    dataset: ArtifactRef = ArtifactRef("dataset/1")
    adapter: Annotated[ArtifactRef | None, Field(serialization_alias="model")] = None
    shards: Annotated[list[ArtifactRef], NotInKey] = Field(default_factory=list)
    template: ExternalFile | None = None
    layers: Annotated[int | None, OmitFromKeyIf(None)] = None
    section: Section = Section(repeats="first")
    sparse: Annotated[Section, OmitFromKeyIf(Section())] = Section(repeats="first")


def test_field_types_decide_their_role_in_the_key():
    spec = ExampleSpec(
        adapter=ArtifactRef("adapter/2"),
        shards=[ArtifactRef("answers/3")],
        template=ExternalFile(Path("a.jinja"), "sha256:4"),
    )
    assert spec.dump_identity() == {
        "stage": "test_spec",
        "settings": {"section": {"rank": 8}},
        "inputs": {"dataset": "dataset/1", "model": "adapter/2"},
        "checksums": {"template": "sha256:4"},
    }


def test_setting_enters_the_key_when_it_departs_from_the_earlier_behaviour():
    spec = ExampleSpec(layers=8, section=Section(), sparse=Section())
    assert spec.dump_settings() == {
        "layers": 8,
        "section": {"rank": 8, "repeats": "auto"},
        "sparse": {"repeats": "auto"},
    }


def test_section_contributes_only_the_fields_of_its_declared_class():
    spec = ExampleSpec(section=LargerSection(repeats="first", unrelated=2))
    assert spec.dump_settings() == {"section": {"rank": 8}}


def test_omitted_setting_is_restored_instead_of_its_default():
    hyperparameters = Hyperparameters(section=Section(repeats="first"))
    dump = dump_key_settings(hyperparameters)
    assert dump == {"section": {"rank": 8}}
    assert load_key_settings(Hyperparameters, dump) == hyperparameters
