"""The logic of a query: a condition is true, false or, where a value is missing, unknown.

pandas evaluates each comparison. Left to itself, it would take a missing value for unequal to
anything in some dtypes and for unknown in others, and would fill up a mask that is too short.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array
from .alignment import aligned, is_mask


class NoConditionError(Exception):
    """A part of a query is not true or false for each row."""


class Conditions:
    def __init__(
        self,
        frame: pd.DataFrame,
        gaps: Mapping[str, Array],
        variables: Mapping[str, Any],
        table: str | None,
    ) -> None:
        """`gaps` has, for each column that lacks values, the rows that do."""
        self._frame, self._gaps, self._variables, self._table = frame, gaps, variables, table

    def truth(self, node: ast.expr) -> Any:
        """A `BooleanArray` that is NA where the condition is unknown, or one bool for all rows."""
        match node:
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, map(self.truth, values))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self.truth(operand)
            case ast.Compare(left, ops, rights):
                pairs = map(self._compared, [left, *rights], ops, rights)
                return reduce(operator.and_, pairs)
            case ast.Call(ast.Attribute(left, "isin")):
                return self._flags(self._value(node, self._frame)) ^ self._unknown(left)
        return self._flags(self._value(node, self._nullable))

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        flags = self._flags(self._value(ast.Compare(left, [op], [right]), self._frame))
        # What follows `in` is a set of values, unless the value before it is a single one.
        is_set = isinstance(op, (ast.In, ast.NotIn)) and not isinstance(left, ast.Constant)
        for operand in [left] if is_set else [left, right]:
            flags = flags ^ self._unknown(operand)
        return flags

    def _unknown(self, node: ast.expr) -> Any:
        """NA where the operand is missing and False elsewhere, so that `^` changes nothing else."""
        if not any(isinstance(n, ast.Name) and n.id in self._gaps for n in ast.walk(node)):
            return np.False_
        if isinstance(node, ast.Name):
            missing = self._gaps[node.id]
        elif isinstance(value := self._value(node, self._nullable), pd.Series):
            missing = self._aligned(value).isna().to_numpy(copy=True)
        else:
            return np.False_
        return pd.arrays.BooleanArray(np.zeros(len(missing), bool), missing)

    @cached_property
    def _nullable(self) -> pd.DataFrame:
        return self._frame.assign(**{name: _nullable(self._frame[name]) for name in self._gaps})

    def _value(self, node: ast.expr, frame: pd.DataFrame) -> Any:
        return frame.eval(
            ast.unparse(node),
            engine="python",
            resolvers=[self._variables],
            local_dict={},
            global_dict={},
        )

    def _flags(self, value: Any) -> Any:
        if isinstance(value, (bool, np.bool_)):
            return np.bool_(value)
        if isinstance(value, (np.ndarray, list)):
            value = pd.Series(value, self._frame.index)
        if not (is_mask(value) or (isinstance(value, pd.Series) and value.isna().all())):
            raise NoConditionError
        return self._aligned(value).astype("boolean").array

    def _aligned(self, value: pd.Series) -> Any:
        return aligned(value, self._frame.index, "A condition of the query", table=self._table)


def _nullable(column: pd.Series) -> pd.Series:
    """The column in a dtype whose arithmetic and methods pass NA on."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    # convert_dtypes would make integers of whole floats, which refuse a negative power.
    return column.astype("Float64") if column.dtype.kind == "f" else column.convert_dtypes()
