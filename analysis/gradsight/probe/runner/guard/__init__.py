"""The guard: has the operating system keep a run's writes, compiled code's too, in its scratch folder."""
