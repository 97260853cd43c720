# A CSV export with text and tags:
#   plt-spark train --config conf/text.yaml --input articles.csv --model model
input:
  text_columns: [title, body]  # joined
  labels_column: tags
  label_separator: semicolon
text:
  word_ngrams: 2               # words and pairs of words
calibration:
  holdout: 0.1                 # the share of rows kept back for probabilities and metrics
