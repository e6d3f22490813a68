"""Programs that maintain gradsight. They are not shipped."""
