"""What `import epic_rl` offers. Import these names from the top of the package."""
