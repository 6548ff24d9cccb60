import gramtable
from gramtable.storage.handle import reader_of


def own_processor(table, **options):
    """Returns the logits processor for the model that a table was built for."""
    return gramtable.logits_processor(table, model=reader_of(table).tokenizer.model, **options)
