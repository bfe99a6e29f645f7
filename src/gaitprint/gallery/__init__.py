"""The gallery of enrolled subjects: walk storage, enrollment, identification and verification."""
