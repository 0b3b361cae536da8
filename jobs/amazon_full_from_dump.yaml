# Amazon Full of Zhang, Zhao and LeCun (2015), drawn afresh from SNAP's 2013 dump, and their
# small char-CNN. The sizes are the paper's. The rows are not: its rule for duplicates is not known.
command: train
data: [all.txt.gz]
task: full
model: charcnn
name: amazon_full
set:
  train_per_class: 600000
  test_per_class: 130000
  size: small
  recipe: paper
  epochs: 10
  epoch_steps: 30000
