"""A keyring back end that keeps its passwords in a file, so that several processes see them."""

import json
import os
from pathlib import Path

from keyring.backend import KeyringBackend


class FileKeyring(KeyringBackend):
    priority = 1

    def _all(self):
        path = Path(os.environ["KEYRING_FILE"])
        return json.loads(path.read_text()) if path.exists() else {}

    def _save(self, passwords):
        Path(os.environ["KEYRING_FILE"]).write_text(json.dumps(passwords))

    def get_password(self, service, username):
        return self._all().get(f"{service}/{username}")

    def set_password(self, service, username, password):
        self._save(self._all() | {f"{service}/{username}": password})

    def delete_password(self, service, username):
        self._save({name: value for name, value in self._all().items() if name != f"{service}/{username}"})
