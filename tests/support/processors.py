import gramtable


def own_processor(table, **options):
    """Returns the logits processor for the model that a table was built for."""
    return gramtable.logits_processor(table, model=table.reader.tokenizer.model, **options)
