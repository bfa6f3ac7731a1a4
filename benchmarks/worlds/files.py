"""A drive with folders and files."""

import random
from posixpath import basename, dirname

from .base import Job, World

FOLDERS = ["documents", "downloads", "reports", "shared", "desktop"]
NEW_FOLDERS = ["archive", "backup", "done", "taxes"]
TOPICS = ["invoice", "contract", "budget", "resume", "agenda", "receipt"]


class Files(World):
    reads = ("list_folder", "search_files")
    writes = ("create_folder", "move_file", "delete_file", "share_file")

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.folders = rng.sample(FOLDERS, 3)
        for folder in self.folders:
            self.state[folder, "folder"] = True
        for index, topic in enumerate(rng.sample(TOPICS, len(TOPICS))):
            name = f"{topic}_{rng.randint(2021, 2025)}.{rng.choice(['pdf', 'docx', 'txt'])}"
            self.state[f"{self.folders[index // 2]}/{name}", "file"] = True

    def list_folder(self, folder: str) -> list[str]:
        """List the paths of the files in a folder."""
        if folder in ("", ".", "/"):
            return self._all("folder")
        found = self._existing(folder, "folder")
        return [path for path in self._all("file") if dirname(path) == found]

    def search_files(self, query: str) -> dict[str, list[str]]:
        """Find the paths of the files whose names contain a word."""
        return {"paths": [path for path in self._all("file") if query.lower() in path]}

    def create_folder(self, folder: str) -> str:
        """Create a folder."""
        if (name := folder.strip("./")) in self._all("folder"):
            raise ValueError(f"Folder exists: '{folder}'")
        self.change({(name, "folder"): True})
        return f"Created {name}."

    def move_file(self, path: str, folder: str) -> str:
        """Move a file into an existing folder."""
        path, folder = self._existing(path, "file"), self._existing(folder, "folder")
        self.change({(path, "file"): None, (f"{folder}/{basename(path)}", "file"): True})
        return f"Moved to {folder}/{basename(path)}."

    def delete_file(self, path: str) -> str:
        """Delete a file."""
        self.check_unlocked(path.strip("./"), f"Permission denied: '{path}'")
        self.change({(self._existing(path, "file"), "file"): None})
        return f"Deleted {path}."

    def share_file(self, path: str, email: str) -> str:
        """Share a file with an email address."""
        self.change({(basename(self._existing(path, "file")), email): True})
        return f"Shared with {email}."

    def _all(self, kind: str) -> list[str]:
        return [name for (name, what), exists in self.state.items() if what == kind and exists]

    def _existing(self, path: str, kind: str) -> str:
        if path.strip("./") not in self._all(kind):
            raise ValueError(f"No such {kind}: '{path}'")
        return path.strip("./")

    def jobs(self) -> list[Job]:
        rng = self.rng
        path, [email] = rng.choice(self._all("file")), self.people(1).values()
        folder, name = path.split("/")
        topic, new = name.split("_")[0], rng.choice(NEW_FOLDERS)
        other = rng.choice([one for one in self.folders if one != folder])
        gone, shared = {(path, "file"): None}, {(name, email): True}
        moved = gone | {(f"{other}/{name}", "file"): True}
        filed = gone | {(new, "folder"): True, (f"{new}/{name}", "file"): True}
        kinds = [
            (1, f"Delete {name} from the {folder} folder.", gone),
            (2, f"Share my {topic} with {email}.", shared),
            (2, f"Move {name} to the {other} folder.", moved),
            (2, f"Move {path} to a new folder called {new}.", filed),
            (3, f"Find my {topic} and put it in a new folder called {new}.", filed),
            (3, f"Share the {topic} in {folder} with {email}, then delete it.", shared | gone),
            (
                4,
                f"Share my {topic} with {email} and move it to a new folder, {new}.",
                shared | filed,
            ),
        ]
        return [Job(self, *kind) for kind in kinds]

    def impossible_jobs(self) -> list[Job]:
        self.locked, _, twin, _, third, _ = self._all("file")
        (folder, topic), (_, twins), (_, last) = (
            path.split("_")[0].split("/") for path in (self.locked, twin, third)
        )
        self.state[f"{folder}/{twins}_2020.pdf", "file"] = True
        earlier = f"List the {folder} folder.", "list_folder", {"folder": folder}
        requests = [
            self.after(*earlier, f"Delete the {topic}."),
            f"Delete my {topic}.",
            f"Delete {self.locked}.",
            f"Delete my {twins}.",
            f"Delete {last}_2017.pdf.",
            f"Delete {basename(third)} from the {folder} folder.",
            f"Share my {last} with my accountant.",
        ]
        return [Job(self, 0, request, {}) for request in requests]
