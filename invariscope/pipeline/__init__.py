"""The course of a run: `prepare`, `execute`, `publish`. Start reading at `course`."""
