"""Turn verified fixes into edits of a project's files, to be printed or to be applied."""
