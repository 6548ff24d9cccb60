"""Files that are one document: text, office files, web pages and mail."""
