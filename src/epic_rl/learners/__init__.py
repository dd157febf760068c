"""The methods that improve a world policy. Private."""
