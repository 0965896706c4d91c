extends: base.yaml
data: {text: documents, records: records.jsonl}
sweep: {vary: {data.tasks: [text, records]}, evaluate: {samples: 2}}
