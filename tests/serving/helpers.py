from pidlr.serving.export_format import Export


def get_ids(items):
    return [item.item_id for item in items]


def change_export(export, files=None, **settings):
    """Return `export` with these `files` and manifest `settings` replaced."""
    kept = export.manifest.model_dump(exclude={"format", "pidlr", "files"})
    return Export.from_files(export.files | (files or {}), **kept | settings)


def remove_reranker(export):
    """Return `export` without its reranker, which takes seconds to import."""
    files = {name: content for name, content in export.files.items() if "adapter" not in name}
    return change_export(Export(export.manifest, files), reranker=None)
