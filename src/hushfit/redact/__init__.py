"""Finding and hiding personal details in text and tables. It is best effort, and carries no ε."""
