"""Statistics, sentences, tables and figures that serve any study."""
