"""The names that scoring imports from here."""

from scaleback.tables.intake.vectors import check_order as check_order
from scaleback.tables.intake.vectors import vector_of as vector_of
