"""Which runs of a project's train.py an edit makes again."""

from pathlib import Path
from unittest.mock import patch

from gradsight.project.settings import Options
from gradsight.workspace import scheduler
from gradsight.workspace.memory_cache import MemoryCache
from gradsight.workspace.snapshot import Workspace


def rerun(project, edit, on_disk):
    """The analyses before and after the edit, and each repeated job's later run, or None for the first."""
    memory = None if on_disk else MemoryCache()

    def analyse():
        return Workspace(Options(jobs=1, cache=on_disk), memory=memory).analyse([project.root])

    before = analyse()
    project.write(edit)
    fresh = Workspace(Options(jobs=1)).analyse([project.root])
    with patch.object(scheduler, "run_job", wraps=scheduler.run_job) as spy:
        assert analyse() == fresh
    jobs = (call.args[0] for call in spy.call_args_list)
    return before, fresh, [job.options.later_run for job in jobs if Path(job.path).name == "train.py"]
