"""The methods that the paper compares against, and a domain-randomisation control."""
