"""MediaWiki's markup as the text that a reader sees. Every pass takes time linear in the page."""
