"""Head-centric prompts (Eq. 8-11), and the parsing of answers."""
