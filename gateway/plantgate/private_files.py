"""Small files that only their owner can read, written whole or not at all."""

import errno
import os
import sys
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes, *, for_folder_owner: bool = False) -> None:
    """After a crash it holds the old content or the new, and the new once this has returned.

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
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Until this is done, a power cut can undo the renaming or removal of a file. Windows cannot open a folder."""
    if sys.platform != "win32":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
                raise
        finally:
            os.close(handle)
