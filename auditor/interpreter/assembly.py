"""Connects the mutually recursive parts of the interpreter, so that their modules form no import cycle."""

from auditor.interpreter import access, calls, expressions, statements
from auditor.interpreter.interpreter import Interpreter, LibraryStubs
from auditor.source.module import SourceModule


class _PythonInterpreter(Interpreter):
    evaluate = expressions.evaluate_expression
    run_block = statements.run_block
    assign = statements.assign_target
    call = calls.call_value
    get_attribute = access.get_attribute


def create_interpreter(module: SourceModule, stubs: LibraryStubs) -> Interpreter:
    return _PythonInterpreter(module, stubs)
