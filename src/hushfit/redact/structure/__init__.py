"""The decoded view: what JSON, markup, tables, settings and HL7 say, with a map back to how they were written."""
