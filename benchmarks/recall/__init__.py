"""What a table recalls: answers, quotations, and what that costs."""
