"""A project of TransformerEngine's shape: CMake builds a core library, and a torch extension links that."""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension


class CoreFirst(BuildExtension):
    def run(self):
        package = Path(self.build_lib, "layered").absolute()
        settings = [f"-DCMAKE_HIP_ARCHITECTURES={os.environ['ARCH']}", f"-DCMAKE_INSTALL_PREFIX={package}"]
        subprocess.run(["cmake", "-S", "core", "-B", "build/core", "-G", "Ninja", *settings], check=True)
        subprocess.run(["cmake", "--build", "build/core", "--target", "install", "--parallel", "1"], check=True)
        shutil.rmtree("build/core")
        self.extensions[0].library_dirs.append(str(package))
        super().run()


linking = {"libraries": ["core"], "extra_link_args": ["-Wl,-rpath,$ORIGIN"]}
extension = CppExtension("layered.extension", ["extension.cpp"], **linking)
setup(name="layered", version="1.0", packages=["layered"], ext_modules=[extension], cmdclass={"build_ext": CoreFirst})
