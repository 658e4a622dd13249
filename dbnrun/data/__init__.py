"""Reading, generating, splitting and scaling data."""
