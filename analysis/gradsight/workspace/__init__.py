"""The one door for both front ends: `snapshot.Workspace` analyses, and `repair` verifies fixes."""
