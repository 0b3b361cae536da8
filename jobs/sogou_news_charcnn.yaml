# The small char-CNN of Zhang, Zhao and LeCun (2015) on Sogou News, whose files are in pinyin already.
# `sogou_news` is a folder with the authors' files if there is one, and else the copy on the hub.
command: train
data: [sogou_news]
model: charcnn
name: sogou_news_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 5000}
