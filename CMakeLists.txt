cmake_minimum_required(VERSION 3.20.6)
project(LungDIR)

# A placeholder until the project has a public home. LungDIR.json holds the same one.
set(repository "https://example.invalid/SlicerLungDIR")

set(EXTENSION_HOMEPAGE "${repository}")
set(EXTENSION_CONTRIBUTORS "The LungDIR developers")
set(EXTENSION_DESCRIPTION "Aligns two CT scans of the chest, allowing for breathing, and checks its own result.")
set(EXTENSION_ICONURL "${repository}/Resources/Icons/LungDIR.png")
set(EXTENSION_SCREENSHOTURLS "${repository}/docs/images/review.jpg")
set(EXTENSION_DEPENDS "PyTorch")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(LungDIR)

# Listed from here, the library and the resources are installed beside LungDIR.py.
file(GLOB_RECURSE resources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS "LungDIRLib/*" "Resources/*")
list(FILTER resources EXCLUDE REGEX "/__pycache__/|/\\.")
set(scripts ${resources})
list(FILTER scripts INCLUDE REGEX "\\.py$")
list(FILTER resources EXCLUDE REGEX "\\.py$")
slicerMacroBuildScriptedModule(NAME LungDIRLib SCRIPTS ${scripts} RESOURCES ${resources})

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
