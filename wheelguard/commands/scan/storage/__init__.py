"""Store typed values as JSON, so that reading a cache can never run code.

The reader is told the type that it must return, and checks the data against that type. The only
thing that a file can choose is one of wheelguard's own subclasses of a record in that type.
"""
