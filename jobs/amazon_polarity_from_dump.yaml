# Amazon Polarity of Zhang, Zhao and LeCun (2015), drawn afresh from SNAP's 2013 dump, and their
# small char-CNN. The sizes are the paper's. The rows are not: its rule for duplicates is not known.
command: train
data: [all.txt.gz]
task: polarity
model: charcnn
name: amazon_polarity
set:
  train_per_class: 1800000
  test_per_class: 200000
  size: small
  recipe: paper
  epochs: 10
  epoch_steps: 30000
