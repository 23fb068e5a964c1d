"""Many runs from one jobs file."""
