"""Labels, their spoken forms and their languages."""
