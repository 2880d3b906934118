"""Small files that only their owner can read, written whole or not at all."""

import os
import sys
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes, *, for_folder_owner: bool = False) -> None:
    """After a crash it holds the old content or the new.

    With `for_folder_owner`, a file written under sudo goes to the folder's owner, so that the gateway can read it.
    """
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        if sys.platform != "win32" and for_folder_owner and os.geteuid() == 0:
            folder = path.parent.stat()
            os.chown(draft, folder.st_uid, folder.st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
