cmake_minimum_required(VERSION 3.20.6)
project(LungDIR)

set(EXTENSION_CONTRIBUTORS "The LungDIR developers")
set(EXTENSION_DESCRIPTION "Aligns two CT scans of the chest, allowing for breathing, and checks its own result.")
set(EXTENSION_DEPENDS "PyTorch")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(LungDIR)

# Listed from here, the library is installed beside LungDIR.py.
file(GLOB_RECURSE library_scripts RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS "LungDIRLib/*.py")
slicerMacroBuildScriptedModule(NAME LungDIRLib SCRIPTS ${library_scripts})

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
