"""The text of common inline templates. Their definitions are programs on the wiki, which are not run."""
