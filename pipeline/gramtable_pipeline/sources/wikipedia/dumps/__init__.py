"""The container of a MediaWiki dump: its XML, its streams and its index."""
