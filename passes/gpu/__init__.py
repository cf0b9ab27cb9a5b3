"""The passes that every GPU target shares."""
