"""upr beside its peers. Each side runs in its own process, and the sides take turns."""
