slicerMacroBuildScriptedModule(NAME LungDIR SCRIPTS LungDIR.py)
