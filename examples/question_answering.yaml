# Answer a question from an index of your documents, with the ids of the passages that the model read.
#   flowcore index docs --index docs-index
#   flowcore run examples/question_answering.yaml --set query="Which tools need a grant?"

state:
  query: str

nodes:
  answer:
    kind: rag
    stores: [{provider: index, path: docs-index}]
    k: 3
