# The small char-CNN of Zhang, Zhao and LeCun (2015), with the paper's length and SGD schedule.
command: train
data: [ag_news/train.csv]
test: [ag_news/test.csv]
model: charcnn
name: ag_news_charcnn
set: {size: small, recipe: paper, epochs: 10}
