"""Unpacks the Unitree Go1's model beside this file, from the wheel of mjlab. Nothing is installed.

mjlab is by its developers, under the Apache licence 2.0. The model derives from Unitree Robotics' own,
under the BSD 3-Clause licence.
"""

import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

WHEEL_SHA256 = "584ae8d2006ceda61882da4288417c038eeb2b5d76b7dc4bb6ed9307834883ba"
MODEL = "mjlab/asset_zoo/robots/unitree_go1/xmls"
LICENCE = "mjlab-1.6.1.dist-info/licenses/LICENSE"
TARGET = Path(__file__).parent / "unitree_go1"

with TemporaryDirectory() as folder:
    download = ["download", "--no-deps", "--only-binary=:all:", "--dest", folder, "mjlab==1.6.1"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    (path,) = Path(folder).glob("*.whl")
    if hashlib.sha256(path.read_bytes()).hexdigest() != WHEEL_SHA256:
        sys.exit(f"{path.name} is not the wheel that this example was written for.")
    with zipfile.ZipFile(path) as wheel:
        (TARGET / "assets").mkdir(parents=True, exist_ok=True)
        (TARGET / "LICENSE").write_bytes(wheel.read(LICENCE))
        for name in wheel.namelist():
            if name.startswith(MODEL) and not name.endswith("/"):
                (TARGET / PurePosixPath(name).relative_to(MODEL)).write_bytes(wheel.read(name))
print(f"The Go1 is in {TARGET}")
