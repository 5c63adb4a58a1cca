"""What the thesis's two learners, MMR and MMMVM, have in common."""
