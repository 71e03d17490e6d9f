slicerMacroBuildScriptedModule(NAME LungDIR SCRIPTS LungDIR.py WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT LungDIR.py)
endif()
