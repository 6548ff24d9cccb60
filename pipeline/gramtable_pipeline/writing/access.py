"""Lets executors that run as other users write to a folder, and nobody else."""

import os
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gramtable_schemas.errors import Error

_ACL = "system.posix_acl_access"
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20  # the tags of Linux's posix_acl_xattr.h
_VERSION, _ENTRY, _NO_ID = struct.pack("<I", 2), struct.Struct("<HHI"), 2**32 - 1


class User(NamedTuple):
    id: int
    groups: tuple[int, ...]


@contextmanager
def open_to(folder: Path, users: Collection[User]) -> Iterator[None]:
    """Grants these users by an access control list or, where there are none, through a group that all are in."""
    mode = stat.S_IMODE((status := folder.stat()).st_mode)
    try:
        before = os.getxattr(folder, _ACL) if _ACL in os.listxattr(folder) else b""
        rights = {(_OWNER, _NO_ID): 7, (_GROUP, _NO_ID): mode >> 3 & 7, (_OTHERS, _NO_ID): mode & 7}
        rights |= {(tag, who): own for tag, own, who in _ENTRY.iter_unpack(before[len(_VERSION) :])}
        rights |= {(_MASK, _NO_ID): 7} | {(_USER, user.id): 7 for user in users}
        os.setxattr(
            folder, _ACL, _VERSION + b"".join(_ENTRY.pack(tag, rights[tag, who], who) for tag, who in sorted(rights))
        )
        has_list = True
    except (OSError, AttributeError):
        if not all(status.st_gid in user.groups for user in users):
            raise Error(
                f"The executors run as another user, and {folder} takes no access control list. Give the folder above "
                "it a group that they are in, with chgrp and chmod g+s, or build in a bucket."
            ) from None
        folder.chmod(mode | stat.S_IRWXG)
        has_list = False
    try:
        yield
    finally:
        if has_list and before:
            os.setxattr(folder, _ACL, before)
        elif has_list:
            os.removexattr(folder, _ACL)
        folder.chmod(mode)
