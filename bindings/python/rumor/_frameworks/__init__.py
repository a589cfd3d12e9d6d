"""What the integrations with Hugging Face, Accelerate and Lightning have in common."""
