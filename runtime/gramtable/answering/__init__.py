"""Gives a conversation its passages, and a reply its citations. It works on messages, and knows no engine."""
