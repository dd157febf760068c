"""Compiles tank.c into tank.fmu. Yours comes from your modelling tool instead."""

import re
import subprocess
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import fmpy

FOLDER = Path(__file__).parent
PARAMETERS = {"tank.area": 1.0, "tank.leak": 0.1, "pump_power": 0.3, "first_level": 0.2}


def description(version):
    rows = [
        (name, 'causality="parameter" variability="fixed"', f'start="{start}"')
        for name, start in PARAMETERS.items()
    ]
    rows += [("pump", 'causality="input"', 'start="0"'), ("level", 'causality="output"', "")]
    variable = {
        2: '<ScalarVariable name="{1}" valueReference="{0}" {2}><Real {3}/></ScalarVariable>',
        3: '<Float64 name="{1}" valueReference="{0}" {2} {3}/>',
    }[version]
    variables = "".join(variable.format(number, *row) for number, row in enumerate(rows))
    token = {2: "guid", 3: "instantiationToken"}[version]
    return f"""<fmiModelDescription fmiVersion="{version}.0" modelName="tank" {token}="tank">
        <CoSimulation modelIdentifier="tank"/>
        <DefaultExperiment stepSize="1"/>
        <ModelVariables>{variables}</ModelVariables>
        <ModelStructure/>
    </fmiModelDescription>"""


def completed(source, version):
    """An importer looks for every function of the standard. Those that the tank lacks report an error."""
    header = (Path(fmpy.__file__).parent / f"c-code/fmi{version}Functions.h").read_text()
    names = re.findall(rf"#define (fmi{version}\w+) +fmi{version}FullName", header)
    return source + "".join(
        f"int {name}(void) {{ return ERROR; }}\n" for name in names if f"{name}(" not in source
    )


def build(fmu, source, version=2):
    platform = {2: fmpy.platform, 3: fmpy.platform_tuple}[version]
    with TemporaryDirectory() as folder, zipfile.ZipFile(fmu, "w") as archive:
        library = Path(folder, "tank.so")
        command = ["cc", "-shared", "-fPIC", "-O2", "-x", "c", "-", "-o", library, "-lm"]
        subprocess.run(command, input=completed(source, version), text=True, check=True)
        archive.write(library, f"binaries/{platform}/tank.so")
        archive.writestr("modelDescription.xml", description(version))


if __name__ == "__main__":
    build(FOLDER / "tank.fmu", (FOLDER / "tank.c").read_text())
