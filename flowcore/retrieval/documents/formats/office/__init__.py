"""The formats that are a ZIP archive of XML: Word, OpenDocument, PowerPoint, Excel and EPUB."""
