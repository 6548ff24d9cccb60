"""The method that answers from a table's passages, and continues quotations of them."""
